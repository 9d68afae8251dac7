"""The worst disagreement with each topic's reference values, over the cases that are shipped."""

from estimable.validation import compare, load_topics

print("| Topic | Cases | Figures | Median error | Worst error | Worst case |")
print("|---|--:|--:|--:|--:|---|")
for name, topic in load_topics().items():
    errors = sorted(
        (abs(found - expected) / abs(expected), case.name)
        for case in topic.cases
        for _, expected, found in compare(topic, case)
        # A figure that is 0 but for rounding has no relative error.
        if isinstance(expected, float)
        and abs(expected) * case.tolerance.relative > case.tolerance.absolute
    )
    figures = f"{len(errors):,} | {errors[len(errors) // 2][0]:.0e} | {errors[-1][0]:.0e}"
    print(f"| {name} | {len(topic.cases)} | {figures} | {errors[-1][1]} |")

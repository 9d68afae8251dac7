"""Small made-up data sets for the examples in the API reference."""

from typing import Any

TRIAL: dict[str, Any] = {
    "columns": {
        "variety": ["Alba"] * 6 + ["Brio"] * 6 + ["Cora"] * 6,
        "soil": (["clay"] * 3 + ["sand"] * 3) * 3,
        "nitrogen": [62, 88, 115, 71, 94, 120, 58, 97, 109, 66, 83, 126, 75, 91, 118, 60, 102, 112],
        "yield": [
            *(41.3, 43.9, 45.2, 38.4, 39.1, 42.6),
            *(44.8, 48.7, 47.9, 40.2, 42.9, 45.3),
            *(42.1, 42.4, 46.0, 41.5, 45.8, 44.7),
        ],
    }
}

STANDARDS: dict[str, Any] = {
    "columns": {
        "concentration": [1, 1, 2, 2, 5, 5, 10, 10, 20, 20],
        "signal": [0.061, 0.058, 0.109, 0.114, 0.262, 0.255, 0.497, 0.513, 1.018, 0.991],
    }
}

RUNS: dict[str, Any] = {
    "columns": {
        "day": [day for day in (1, 2, 3, 4, 5) for _ in range(4)],
        "run": ["am", "am", "pm", "pm"] * 5,
        "glucose": [
            *(101.2, 100.4, 102.5, 103.1, 98.7, 99.6, 97.9, 98.4, 102.8, 103.9),
            *(101.6, 102.2, 100.1, 99.3, 101.4, 100.7, 99.0, 100.2, 98.1, 97.6),
        ],
    }
}

SITES: dict[str, Any] = {
    "columns": {
        "variety": ["Alba"] * 4 + ["Brio"] * 4 + ["Cora"] * 4 + ["Dune"] * 4,
        "site": ["coast", "hill", "marsh", "plain"] * 4,
        "yield": [
            *(31.2, 27.9, 24.1, 36.8),
            *(38.5, 33.0, 27.2, 47.1),
            *(27.4, 25.8, 22.9, 30.6),
            *(35.9, 30.1, 26.4, 41.7),
        ],
    }
}

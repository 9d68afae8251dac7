"""What the workbench is served with. This needs no browser."""

import re


def test_the_page_needs_no_key_and_admits_only_its_own_files(serve):
    client = serve(api_keys="tests:secret")
    page = client.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {
        "'none'",
        "'self'",
    }
    links = set(re.findall(r'(?:src|href)="(.*?)"', page.text))
    assert "workbench/main.js" in links
    assert {client.get(f"/{link}").status_code for link in links} == {200}

#!/usr/bin/env bash
# Analyses a field trial with curl, and saves a report in the current folder.
# ESTIMABLE_URL names the service, and ESTIMABLE_KEY is its API key if it needs one.
set -euo pipefail

url=${ESTIMABLE_URL:-http://localhost:8000}
trial=$(dirname "$0")/trial.csv

ask() {
  local route=$1
  shift
  curl --silent --show-error --fail-with-body "$url/v1/$route" \
    ${ESTIMABLE_KEY:+--oauth2-bearer "$ESTIMABLE_KEY"} \
    -F 'data=@-;filename=trial.csv' -F formula='yield ~ variety*soil' "$@" <"$trial"
}

echo "Do variety and soil matter?"
ask 'anova?format=text&table=anova'

echo "Which varieties differ on each soil?"
ask 'posthoc?format=text' -F of=variety -F by=soil

ask 'report?format=html' --output report.html
ask 'report?format=xlsx' --output report.xlsx
echo "Saved report.html and report.xlsx."

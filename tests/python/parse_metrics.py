"""Reads metrics from stdin with Prometheus's own strict parser, and prints the name of each."""

import sys

from prometheus_client.openmetrics.parser import text_string_to_metric_families

for family in text_string_to_metric_families(sys.stdin.read()):
    print(family.name)

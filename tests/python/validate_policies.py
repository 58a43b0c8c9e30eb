"""Validates policy files with Cedar's own validator: validate_policies.py SCHEMA FILE..."""

import sys
from pathlib import Path

from cedarpy import validate_policies

schema, *files = sys.argv[1:]
is_valid = True
for file in files:
    result = validate_policies(Path(file).read_text(), Path(schema).read_text())
    is_valid &= result.validation_passed
    for error in result.errors:
        print(f"{file}: {error}")
sys.exit(0 if is_valid else 1)

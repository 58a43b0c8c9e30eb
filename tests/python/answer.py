"""Allows the first held call with a client generated from the OpenAPI document, and prints its id.

Usage: python3 answer.py URL TOKEN
"""

import sys

from generated import AuthenticatedClient
from generated.api.interactions import interactions_answer, interactions_list
from generated.models import InteractionsAnswerInput, InteractionsListInput

client = AuthenticatedClient(base_url=sys.argv[1], token=sys.argv[2])
listed = interactions_list.sync(client=client, body=InteractionsListInput())
held = listed.to_dict()["data"]["interactions"][0]["id"]
allow = InteractionsAnswerInput.from_dict({"id": held, "decision": "allow"})
assert interactions_answer.sync(client=client, body=allow).ok
print(held)

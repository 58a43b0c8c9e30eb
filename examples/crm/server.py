"""A small MCP server with two tenants' customers. It trusts the gateway to filter them."""

import json
import sys
from typing import Any

CUSTOMERS: dict[str, list[dict[str, Any]]] = {
    "acme": [
        {"id": 1, "name": "Northwind", "region": "eu", "credit": 9000},
        {"id": 2, "name": "Contoso", "region": "us", "credit": 4000},
    ],
    "globex": [{"id": 1, "name": "Initech", "region": "eu", "credit": 100}],
}
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def shape(**members: Any) -> dict[str, Any]:
    return {"type": "object", "properties": members, "required": list(members)}


CUSTOMER = shape(id=NUMBER, name=TEXT, region=TEXT, credit=NUMBER)
TOOLS = [
    {"name": "search", "inputSchema": shape(), "outputSchema": shape(customers={"type": "array", "items": CUSTOMER})},
    {"name": "get_customer", "inputSchema": shape(id=NUMBER), "outputSchema": CUSTOMER},
    {"name": "refund", "inputSchema": shape(id=NUMBER, amount=NUMBER)},
]


def call(params: dict[str, Any]) -> dict[str, Any]:
    actor = params["_meta"]["animus/actor"] or {}
    own = CUSTOMERS.get(actor.get("tenant_id", ""), [])
    if params["name"] == "refund":
        return {"content": [{"type": "text", "text": "Refunded."}]}
    found = [{"customers": own}] if params["name"] == "search" else [it for it in own if it["id"] == params["arguments"]["id"]]
    if not found:
        return {"content": [{"type": "text", "text": "No such customer."}], "isError": True}
    return {"content": [{"type": "text", "text": json.dumps(found[0])}], "structuredContent": found[0]}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    if request["method"] == "initialize":
        about = {"name": "crm", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if request["method"] == "tools/list":
        return {"result": {"tools": TOOLS}}
    if request["method"] == "tools/call":
        return {"result": call(request["params"])}
    return {"error": {"code": -32601, "message": "no such method"}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer(message)}), flush=True)

"""What schemathesis must be told about two of the API's media types."""

import schemathesis

EVENT = {
    "type": "object",
    "required": ["event", "data"],
    "properties": {"data": {"contentMediaType": "application/json", "contentSchema": {}}},
}

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


@schemathesis.hook
def before_load_schema(_context, document):
    """The document describes a stream as a whole, but schemathesis wants each event's schema."""
    for item in document["paths"].values():
        for method, operation in item.items():
            for response in operation["responses"].values() if method != "parameters" else []:
                if "text/event-stream" in response.get("content", {}):
                    response["content"]["text/event-stream"] = {"schema": EVENT}

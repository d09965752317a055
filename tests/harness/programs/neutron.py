"""Stands in for a Neutron with nothing in it. Nova lists ports even for servers that have no network."""

import json


def application(environ, start_response):
    collection = environ["PATH_INFO"].removeprefix("/v2.0").removesuffix(".json").strip("/")
    if collection:
        body = {collection.replace("-", "_"): []}
    else:
        link = {"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2.0/"}
        body = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
    content = json.dumps(body).encode()
    start_response("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(content)))])
    return [content]

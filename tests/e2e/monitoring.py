"""A server's metrics and its log's lines for requests, as an operator reads them."""

import json
import re

from harness import wait_until

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')


def fields_of(text):
    pairs = FIELD.findall(text)
    return {name: json.loads(value) if value[0] == '"' else value for name, value in pairs}


class Metrics:
    def __init__(self, server):
        response = server.get("/metrics")
        assert response.status == 200, response.body
        self.text = response.body.decode()
        found = [SAMPLE.fullmatch(line) for line in self.text.splitlines() if line[0] != "#"]
        self.samples = [(each[1], fields_of(each[2] or ""), float(each[3])) for each in found]

    def __call__(self, name, **labels):
        """The sum of the series that have those labels."""
        return sum(
            value
            for its_name, its_labels, value in self.samples
            if its_name == name and labels.items() <= its_labels.items()
        )


def wait_for_metric(server, name, least, **labels):
    wait_until(lambda: Metrics(server)(name, **labels) >= least, f"{name} {labels} is {least}")


def logged(server, request_id):
    """The fields of that request's line, in either format."""

    def find():
        lines = server.log.split("\n")[:-1]
        return next((line for line in lines if request_id in line), None)

    line = wait_until(find, f"the request {request_id} is logged")
    return json.loads(line) if line[0] == "{" else fields_of(line)

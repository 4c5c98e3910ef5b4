"""Holds requests and replies against GitHub's published OpenAPI description."""

import json
import re

from jsonschema import Draft4Validator


class Description:
    def __init__(self, path):
        self.document = json.loads(path.read_bytes(), object_hook=_nullable_as_json_schema)
        self.violations, self.operations = [], set()

    def check(self, request, status, body):
        """Returns the reply with every field that the description requires."""
        try:
            operation = self._operation(request)
            self.operations.add(operation["operationId"])
            known = {self._resolved(each)["name"] for each in operation.get("parameters", ())}
            assert set(request.query) <= known, f"unknown parameters in {request.query}"
            if request.body:
                self._validate(
                    json.loads(request.body), operation["requestBody"]["content"]["application/json"]["schema"]
                )
            response = self._resolved(operation["responses"][str(status)])
            if status == 302:
                return body
            schema = response["content"]["application/json"]["schema"]
            body = self._completed(schema, body)
            self._validate(body, schema)
        except Exception as error:
            self.violations.append(f"{request.method} {request.path} -> {status}: {error!r:.500}")
        return body

    def _operation(self, request):
        path = re.sub(r"(?<=/contents/).*|(?<=/git/ref/).*", "a-path", request.path)  # these can hold slashes
        path = re.sub(r"(?<=/actions/workflows/)[^/]+", "1", path)  # its id may be its file's name
        for template, methods in self.document["paths"].items():
            pattern = re.sub(
                r"\{\w+\}", lambda found: r"\d+" if re.search("_id|number", found[0]) else "[^/]+", template
            )
            if re.fullmatch(pattern, path) and request.method.lower() in methods:
                return methods[request.method.lower()]
        raise LookupError("no such operation")

    def _resolved(self, schema):
        while "$ref" in schema:
            _, _, section, name = schema["$ref"].split("/")
            schema = self.document["components"][section][name]
        return schema

    def _validator(self, schema):
        return Draft4Validator({**schema, "components": self.document["components"]})

    def _validate(self, value, schema):
        self._validator(schema).validate(value)

    def _completed(self, schema, given=None):
        schema = self._resolved(schema)
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            fitting = [each for each in choices if set(given or ()) <= set(self._resolved(each).get("properties", ()))]
            return self._completed(fitting[0], given)
        if "allOf" in schema:
            return self._completed(schema["allOf"][0], given)
        kinds = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
        if given is None and "null" in kinds:
            return None
        if "array" in kinds:
            return [self._completed(schema["items"], each) for each in given or ()]
        if "object" in kinds:
            given, properties = given or {}, schema.get("properties", {})
            names = [*schema.get("required", ()), *given]
            return {name: self._completed(properties[name], given.get(name)) for name in names}
        if given is not None:
            return given
        return schema["enum"][0] if "enum" in schema else {"integer": 1, "boolean": False}.get(kinds[0], "x")


def _nullable_as_json_schema(schema):
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema

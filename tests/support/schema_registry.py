"""A stand-in for Schema Registry: the routes by which confluent-kafka's serializers register and fetch a schema."""

import base64
import json
import uuid

from tests.support.polaris import reply
from tests.support.relay import Loopback

LOGIN = "ada:s3cret-of-the-registry"


class Registry(Loopback):
    """While ``outage`` holds a status, that is its answer."""

    def __init__(self):
        super().__init__()
        self.schemas, self.outage = [], None
        self.settings = {"schema.registry.url": self.url, "basic.auth.user.info": LOGIN}

    def answer(self, request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            return reply({"error_code": 401, "message": "Unauthorized"}, 401)
        if self.outage:
            return reply({"error_code": self.outage * 100 + 1, "message": "The registry's own words"}, self.outage)
        match request.method, request.path.split("/")[1:]:
            case "POST", ["subjects", _, "versions"]:
                number = len(self.schemas) + 1
                self.schemas.append(json.loads(request.body) | {"id": number, "guid": str(uuid.uuid4())})
                if self.schemas[-1].get("schemaType") == "AVRO":  # the default, which the registry leaves out
                    del self.schemas[-1]["schemaType"]
                return reply(self.schemas[-1])
            case "GET", ["schemas", "ids" | "guids" as kind, wanted]:
                found = [each for each in self.schemas if str(each[kind[:-1]]) == wanted]
                return reply(found[0]) if found else reply({"error_code": 40403, "message": "Schema not found"}, 404)
        return reply({"error_code": 404, "message": "HTTP 404 Not Found"}, 404)

    def serializer(self, form, schema, **settings):
        """A function from an object, and a list that takes any headers, to the value that a producer would send."""
        from confluent_kafka.schema_registry import SchemaRegistryClient
        from confluent_kafka.schema_registry.avro import AvroSerializer
        from confluent_kafka.schema_registry.json_schema import JSONSerializer
        from confluent_kafka.serialization import MessageField, SerializationContext

        client = SchemaRegistryClient({"url": self.url, "basic.auth.user.info": LOGIN})
        kind = {"avro": AvroSerializer, "json": JSONSerializer}[form]
        own = kind(schema_str=json.dumps(schema), schema_registry_client=client, conf=settings)
        return lambda value, headers=None: own(value, SerializationContext("topic", MessageField.VALUE, headers))

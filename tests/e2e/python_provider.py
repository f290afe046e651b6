"""A provider for the objects of `service.py`, in the framework `tf`, which always serves TLS.

Unlike the restapi provider, it reports an object that is gone.
"""

import json
import os
import urllib.error
import urllib.request

from tf import runner, schema, types
from tf.iface import Provider, Resource

SERVICE = os.environ["SERVICE_URL"]


class Entry(Resource):
    def __init__(self, provider):
        pass

    @classmethod
    def get_name(cls):
        return "entry"

    @classmethod
    def get_schema(cls):
        names = "path", "name"
        return schema.Schema([schema.Attribute(n, types.String(), required=True) for n in names])

    def create(self, context, planned):
        body = json.dumps({"id": planned["name"]}).encode()
        urllib.request.urlopen(SERVICE + planned["path"], body).close()
        return planned

    def read(self, context, state):
        try:
            urllib.request.urlopen(f"{SERVICE}{state['path']}/{state['name']}").close()
        except urllib.error.HTTPError:
            return None
        return state

    def update(self, context, state, planned):
        raise NotImplementedError

    def delete(self, context, state):
        raise NotImplementedError


class Lists(Provider):
    def get_model_prefix(self):
        return "lists_"

    def get_provider_schema(self, diagnostics):
        return schema.Schema(attributes=[])

    def full_name(self):
        return "registry.terraform.io/hashicorp/lists"

    def validate_config(self, diagnostics, config):
        pass

    def configure_provider(self, diagnostics, config):
        pass

    def get_data_sources(self):
        return []

    def get_resources(self):
        return [Entry]


runner.run_provider(Lists())

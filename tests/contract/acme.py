"""The made-up cloud of docs/backends.md, in front of the simulated one."""

import json

from provisioner import BackendError, Scope, ThrottledError
from provisioner.testing import make_offer
from provisioner.testing.records import Record
from tests.emulators.http import HttpEmulator, Response

KEY = "acme-test-key"
_SCOPE = Scope(backend="acme")
_KINDS = {"clusters": "group", "servers": "instance"}
_CODES = {"capacity": "sold_out", "quota": "over_quota", "in_use": "in_use"}


class AcmeEmulator(HttpEmulator):
    def __init__(self, cloud):
        self.cloud = cloud

    def respond(self, request):
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return _refusal("bad_key")
        collection, _, name = request.path.strip("/").partition("/")
        try:
            with self.cloud.call(f"{request.method} {collection}"):
                if request.method == "GET":
                    answer = self._get(collection, request.query.get("after"))
                elif request.method == "PUT":
                    answer = self._put(_KINDS[collection], name, json.loads(request.body))
                else:
                    answer = self._delete(_KINDS[collection], name)
        except ThrottledError:
            return _refusal("slow_down")
        except BackendError as error:
            return _refusal(_CODES.get(error.kind, "internal"))
        return Response(body=json.dumps(answer)) if answer else _refusal("not_found")

    def _get(self, collection, after):
        if collection == "account":
            return {"id": "account-1"}
        if collection == "types":
            rows = [_type(make_offer(fabric)) for fabric in ("red", "blue")]
        else:
            rows = [self._row(record) for record in self.cloud.ledger(_KINDS[collection])]
        rows = sorted((row for row in rows if row["id"] > after), key=lambda row: row["id"])
        page = rows[: self.cloud.page_size]
        return {"items": page, "next": page[-1]["id"] if page != rows else None}

    def _put(self, kind, name, body):
        record = Record(kind, name, _SCOPE, body["labels"], body["token"], domain=body["fabric"])
        if kind == "group":
            return self._row(self.cloud.create(record))
        record.instance_type, record.uses = body["type"], list(filter(None, [body["cluster"]]))
        return self._row(self.cloud.launch([record])[0])

    def _delete(self, kind, name):
        for record in self.cloud.ledger(kind):
            if record.name == name:
                self.cloud.delete(record.id)
                return self._row(record)
        return None

    def _row(self, record):
        status = record.status(self.cloud.clock.now())
        state = {"status": status, "private_ip": record.private_ip, "public_ip": record.public_ip}
        fields = {field: getattr(record, field) for field in ("id", "name", "token", "labels")}
        return fields | {"state": state}


def _type(offer):
    hardware = offer.instance_type.model_dump()
    return {"id": offer.domain, "fabric": offer.domain, "price": offer.price, "hardware": hardware}


def _refusal(code):
    return Response(400, json.dumps({"code": code}))

"""A VM's life, from the bulk insert to its deletion."""

from provisioner import NoCapacityError
from provisioner.testing.records import Record
from tests.emulators.gcp.launch import Launch
from tests.emulators.gcp.wire import require

_STATES = {
    "starting": "PROVISIONING",
    "running": "RUNNING",
    "stopped": "TERMINATED",
    "failed": "STOPPING",
    "terminating": "STOPPING",
}
_SUMMARY = {
    "code": "VM_MIN_COUNT_NOT_REACHED",
    "message": "Requested minimum count of VMs could not be created.",
}


class Vms:
    def __init__(self, account):
        self.account, self.cloud = account, account.cloud
        self.bulk_requests = []
        self.topology = True
        """Whether running VMs tell where they are."""
        self.cause_in_summary = True
        """Otherwise only the operations of single VMs say why a bulk insert failed."""
        self.last_first = False
        """The names are the keys of a map, so a short batch may lack the first as well."""
        self.single_operations = []
        self._watched = []

    def bulk_insert(self, call):
        self.bulk_requests.append(call.body)
        launch = Launch(self.account, call)
        allowed, cause = self.account.allowance(launch.charges(), call.region)
        made = []
        if allowed >= launch.min_count:
            names = sorted(launch.names, key=lambda n: (len(n), n), reverse=self.last_first)
            records = [self._record(launch, n) for n in names[: int(min(allowed, len(names)))]]
            try:
                made = self.cloud.launch(records, launch.min_count)
            except NoCapacityError:
                made = []
            if len(made) < len(records) or made[0].starved:
                cause = _shortage(call.zone)
        for record in made:
            self.account.enter(record)
        self._watched += made
        return self._operation(launch, made, cause)

    def delete(self, call):
        vm = self._vm(call)
        self._delete(vm)
        return self.account.start(call, awaits=[vm])

    def add_access_config(self, call):
        self.account.authorize("subnetworks.useExternalIp")
        vm = self._vm(call)
        require(call.query.get("networkInterface") == "nic0", "Invalid 'networkInterface'")
        require(call.body.get("type") == "ONE_TO_ONE_NAT", "Invalid access config type")
        require(not vm.data["public"], "At most one access config is supported")
        charges = {"IN_USE_ADDRESSES": 1}
        allowed, entry = self.account.allowance(charges, call.region)
        if allowed < 1:
            return self.account.start(call, errors=[entry])
        address = self.cloud.create(Record("address", vm.name, vm.scope, charges=charges))
        vm.data |= {"public": True, "address": address.id}
        return self.account.start(call)

    def get(self, call):
        vm = self._vm(call)
        return self.describe(vm, vm.status(self.account.now()))

    def run_timers(self):
        """What the cloud deletes unasked: rollbacks, preempted VMs and those past their time."""
        now = self.account.now()
        self._watched = [vm for vm in self._watched if vm.deleted_at is None]
        for vm in self._watched:
            launch = vm.data["launch"]
            if launch.ends_at is not None and now >= launch.ends_at and vm.stopped_at is None:
                vm.stopped_at = launch.ends_at
            ended = vm.stopped_at is not None and launch.action == "DELETE"
            if ended or vm.status(now) == "failed":
                self._delete(vm)

    def describe(self, vm, status):
        described = vm.data["json"] | {"status": _STATES[status], "labels": vm.labels}
        if "launch" not in vm.data:
            return described
        launch, up = vm.data["launch"], status != "starting"
        nics = [
            {"name": f"nic{n}", "networkIP": str(block[vm.index + 2])}
            for n, block in enumerate(launch.blocks)
        ]
        nics[0]["networkIP"] = vm.private_ip
        if vm.data["public"]:
            address = {"natIP": vm.public_ip} if status == "running" else {}
            nics[0]["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", **address}]
        described |= launch.shared | {"networkInterfaces": nics}
        if up and self.topology and launch.policy:
            # Neighbours by name are not neighbours on the network.
            place = {"block": f"block{vm.index % 2}", "subblock": f"rack{vm.index % 4}"}
            place |= {"host": f"host{vm.index}"}
            described["resourceStatus"] = {
                "physicalHost": "/" + "/".join(place.values()),
                "physicalHostTopology": {"cluster": f"{launch.zone}-cluster", **place},
            }
        return described

    def _record(self, launch, name):
        used = (launch.policy, *launch.subnets)
        record = self.account.record(
            "instance",
            launch.call.place,
            "instances",
            {"name": name},
            labels=launch.properties.get("labels", {}),
            charges=launch.charges(),
            uses=[each.id for each in used if each and each.id],
            # A reservation is a pool of its own.
            domain=launch.reservation.domain if launch.reservation else launch.zone,
            instance_type=launch.type_name,
            spot=launch.model == "SPOT",
            price=launch.machine.price,
        )
        user_data = launch.metadata.get("user-data", "")
        record.data |= {"launch": launch, "user_data": user_data, "public": launch.public_addresses}
        return record

    def _operation(self, launch, made, cause):
        kept = 0 if made and made[0].starved else len(made)
        counts = {
            "status": "DONE",
            "targetVmCount": launch.count,
            "createdVmCount": kept,
            "failedToCreateVmCount": launch.count - kept,
        }
        group = f"group-{len(self.bulk_requests)}"
        if kept < launch.count:
            self.single_operations.append({"operationGroupId": group, "error": {"errors": [cause]}})
        metadata = {"perLocationStatus": {launch.call.place: counts}}
        return self.account.start(
            launch.call,
            errors=[] if kept else [_SUMMARY, *[cause] * self.cause_in_summary],
            extra={"instancesBulkInsertOperationMetadata": metadata, "operationGroupId": group},
            awaits=made,
        )

    def _vm(self, call):
        return self.account.get(self.account.path(call.place, "instances", call.name))

    def _delete(self, vm):
        if vm.deleted_at is None and "launch" in vm.data and vm.data["launch"].keeps_disk:
            self.cloud.add(Record("disk", vm.name, vm.scope))
        self.cloud.delete(vm.id)
        self.cloud.delete(vm.data.get("address", ""))


def _shortage(zone):
    return {
        "code": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
        "message": f"The zone '{zone}' does not have enough resources available.",
    }

"""Seeded mixes of nodes and jobs, as Nomad's API takes them. Each has a node pool of its own."""

import random

from tests.bench.stand_ins import a_node

ZONES = ("a", "b")
CONSTRAINTS = (
    ("${meta.zone}", "=", "a"),
    ("${meta.zone}", "!=", "a"),
    ("${meta.absent}", "!=", "x"),
    ("${meta.rack}", ">=", "2"),
    ("${meta.rack}", "<", "10"),
    ("${meta.zone}", ">", "a"),
    ("${meta.rack}", "=", "${meta.shelf}"),
    ("${meta.tags}", "set_contains", "ssd, fast"),
    ("${meta.tags}", "set_contains_any", "fast,quiet"),
    ("${meta.tags}", "is_set", ""),
    ("${meta.tags}", "is_not_set", ""),
    ("${node.unique.name}", "regexp", r"-[0-3]$"),
    ("${meta.zone}", "regexp", r"^\pL$"),
    ("${meta.release}", "version", ">= 1.2, < 2"),
    ("${meta.release}", "version", "~> 1.2.0"),
    ("${meta.release}", "version", ">= 1.10.0-beta.1"),
    ("${meta.release}", "semver", "> 1.2.3"),
    ("${meta.release}", "semver", "< 1.10.0"),
    ("${node.class}", "=", "large"),
)
DEVICES = (
    {"Name": "gpu", "Count": 1},
    {"Name": "nvidia/gpu", "Count": 2},
    {"Name": "nvidia/gpu/T4", "Count": 1},
    {
        "Name": "gpu",
        "Count": 1,
        "Constraints": [{"LTarget": "${device.attr.memory}", "Operand": ">=", "RTarget": "20 GiB"}],
    },
)


class Mix:
    def __init__(self, seed):
        self.seed, self.name = seed, f"mix-{seed}"
        self.chance = random.Random(f"mix/{seed}")
        self.nodes = [self._node(number) for number in range(self.chance.randint(5, 12))]
        self.volumes = [self._csi_volume(zone) for zone in ZONES]
        self.jobs = [self._job(number) for number in range(self.chance.randint(3, 9))]

    def _sometimes(self, share):
        return self.chance.random() < share

    def _node(self, number):
        chance, node = self.chance, a_node(f"{self.name}-{number}")
        large, zone = self._sometimes(0.4), chance.choice(ZONES)
        cores = 8 if large else 4
        node |= {"NodePool": self.name, "NodeClass": "large" if large else "small"}
        node["Datacenter"] = chance.choice(("dc1", "dc1", "dc2"))
        node["Meta"] = {
            "zone": zone,
            "rack": chance.choice(("1", "2", "3", "10")),
            "shelf": chance.choice(("1", "2")),
            "release": chance.choice(("1.2.3", "1.2.9", "1.10.0", "1.10.0-beta.2", "2.0")),
        }
        if self._sometimes(0.7):
            node["Meta"]["tags"] = chance.choice(("ssd", "fast, ssd", "quiet"))
        docker = self._sometimes(0.8)
        node["Drivers"]["docker"] = {"Detected": docker, "Healthy": docker and self._sometimes(0.9)}
        node["NodeMaxAllocs"] = chance.choice((0, 0, 0, 3, 5))
        reserved = {"ReservedHostPorts": chance.choice(("", "", "", "22,8000-8080"))}
        node["ReservedResources"] = {"Memory": {"MemoryMB": chance.choice((0, 256))}}
        node["ReservedResources"]["Networks"] = reserved
        address = {"Alias": "default", "Address": "127.0.0.1", "Family": "ipv4"}
        node["NodeResources"] |= {
            "Cpu": {
                "CpuShares": cores * chance.choice((1000, 1200)),
                "TotalCpuCores": cores,
                "ReservableCpuCores": list(range(cores)),
            },
            "Memory": {"MemoryMB": cores * 1000},
            "Disk": {"DiskMB": chance.choice((3000, 20_000))},
            "NodeNetworks": [{"Mode": "host", "Device": "lo", "Addresses": [address]}],
            "Devices": [self._gpus(number)] if self._sometimes(0.5) else [],
        }
        if self._sometimes(0.6):
            volume = {"Name": "data", "Path": "/data", "ReadOnly": self._sometimes(0.2)}
            node["HostVolumes"] = {"data": volume}
        if self._sometimes(0.8):
            info = {"ID": node["ID"], "MaxVolumes": chance.choice((1, 20))}
            info["AccessibleTopology"] = {"Segments": {"zone": zone}}
            plugin = {"PluginID": self.name, "Healthy": True, "NodeInfo": info}
            node["CSINodePlugins"] = {self.name: plugin}
        return node

    def _gpus(self, number):
        model, memory = self.chance.choice((("T4", 16), ("A10", 24)))
        return {
            "Vendor": "nvidia",
            "Type": "gpu",
            "Name": model,
            "Attributes": {"memory": {"Int": memory * 1024, "Unit": "MiB"}},
            "Instances": [
                {"ID": f"{self.name}-{number}-{each}", "Healthy": self._sometimes(0.9)}
                for each in range(self.chance.choice((1, 2, 4)))
            ],
        }

    def _csi_volume(self, zone):
        return {
            "ID": f"{self.name}-{zone}",
            "Name": f"{self.name}-{zone}",
            "ExternalID": zone,
            "PluginID": self.name,
            "RequestedTopologies": {"Required": [{"Segments": {"zone": zone}}]},
            "RequestedCapabilities": [
                {"AccessMode": "multi-node-multi-writer", "AttachmentMode": "file-system"}
            ],
        }

    def _job(self, number):
        chance = self.chance
        system = number == 0 and self._sometimes(0.4)
        groups = [self._group(name, system) for name in "gh"[: chance.choice((1, 1, 1, 2))]]
        return {
            "ID": f"{self.name}-{number}",
            "Type": "system" if system else "service",
            "NodePool": self.name,
            "Datacenters": chance.choice((["*"], ["*"], ["*"], ["dc1"], ["d*"])),
            "Constraints": [] if system else self._constraints(0.06),
            "TaskGroups": groups,
        }

    def _group(self, name, system):
        chance = self.chance
        resources = {
            "MemoryMB": chance.choice((100, 300, 500, 1000, 1500, 2500)[: 2 + 4 * (not system)])
        }
        task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}
        group = {"Name": name, "Count": 1, "Tasks": [task | {"Resources": resources}]}
        if system:
            return group
        cpu = {"CPU": chance.choice((100, 300, 1000, 2000))}
        resources |= {"Cores": chance.choice((1, 2))} if self._sometimes(0.1) else cpu
        group |= {"Count": chance.randint(1, 4), "Constraints": self._constraints(0.15)}
        group["Update"] = {"MaxParallel": 0}
        group["EphemeralDisk"] = {"SizeMB": chance.choice((300, 300, 1400))}
        if self._sometimes(0.15):
            group["Tasks"][0] |= {"Driver": "docker", "Config": {"image": "none"}}
        if self._sometimes(0.12):
            resources["Devices"] = [chance.choice(DEVICES)]
        if self._sometimes(0.1):
            stage = {"Hook": "prestart", "Sidecar": self._sometimes(0.5)}
            first = {"Name": "first", "Lifecycle": stage, "Resources": {"MemoryMB": 700}}
            group["Tasks"].append(task | first)
        if self._sometimes(0.15):
            port = {"Label": "http", "Value": chance.choice((8080, 9000))}
            group["Networks"] = [{"ReservedPorts": [port], "DynamicPorts": [{"Label": "admin"}]}]
        if self._sometimes(0.08):
            group["Spreads"] = [{"Attribute": "${meta.zone}", "Weight": 100}]
        if self._sometimes(0.1):
            volume = {"Type": "host", "Source": "data", "ReadOnly": self._sometimes(0.3)}
            group["Volumes"] = {"v": volume | {"Name": "v"}}
        elif self._sometimes(0.1):
            source = chance.choice(self.volumes)
            volume = {"Name": "v", "Type": "csi", "Source": source["ID"]}
            group["Volumes"] = {"v": volume | source["RequestedCapabilities"][0]}
        return group

    def _constraints(self, share):
        chance = self.chance
        found = [chance.choice(CONSTRAINTS)] if self._sometimes(2 * share) else []
        if self._sometimes(share):
            found.append(("", "distinct_hosts", "true"))
        if self._sometimes(share):
            attribute = chance.choice(("${meta.rack}", "${meta.zone}"))
            found.append((attribute, "distinct_property", chance.choice(("", "2", "3"))))
        return [dict(zip(("LTarget", "Operand", "RTarget"), each, strict=True)) for each in found]

"""A dump as one of a cluster's sources: first its hosts' names, and in the end their cables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from placer.cluster import check
from placer.cluster.assembly.fabric import descriptions, gpu_hosts, tiers
from placer.cluster.assembly.fabric.adapters import (
    Adapters,
    Matching,
    Merits,
    Plugs,
    usual_adapters,
    with_nics_for,
)
from placer.cluster.assembly.fabric.cables import with_cables
from placer.cluster.assembly.fabric.speeds import Speeds
from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.parts import Host, Nic
from placer.cluster.sources.dump import Dump, check_size
from placer.cluster.sources.source import Source
from placer.core import hostlist
from placer.core.errors import InputError, check_limit, located


class Wiring:
    """All the dumps among a cluster's SPECs, as one fabric."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.name = " + ".join(source.name for source in sources[:3])
        self._dump = Dump.joined(source.dump for source in sources if source.dump)
        with located(self.name):
            check_size(switches=len(self._dump.chips))
            self._hosts = descriptions.named_hosts(self._dump)
            self._check_has_hosts()
            self._speeds = Speeds(self._dump)
        self._graph = tiers.graph_of(self._dump)
        self._subnets = tiers.islands(self._graph, self._graph)

    def source(self) -> Source:
        """Its hosts, which merge with those of other sources and are chosen as those are."""
        hosts = tuple(map(Host, self._hosts.adapters))
        return Source(Cluster(machines={}, hosts=hosts), self.name, is_site=True, dump=self._dump)

    def wired(self, cluster: Cluster, vouched_for: Collection[str]) -> Cluster:
        """`cluster` with the dump's cables and switches. Every host must have its machine.

        A host that is `vouched_for` stays, however few adapters it has.
        """
        known = {host.name for host in cluster.hosts}
        aliases = hostlist.aliases(self._hosts.adapters, known)
        adapters = {aliases.get(name, name): each for name, each in self._hosts.adapters.items()}
        with located(self.name):
            self._check_has_the_job(cluster, adapters)
            cluster = self._without_other_kinds(cluster, adapters, vouched_for)
            cluster, plugs = self._matched(cluster, adapters)
            self._check_paths(cluster, plugs)
            cluster = with_cables(cluster, plugs, self._dump, self._graph, self._speeds.rates)
            check.check_references(cluster)
        if cluster.routing is None:
            routing = self._speeds.routing
            cluster = replace(cluster, routing=routing)
            cluster = cluster.assuming(Assumption(Kind.DEFAULT_ROUTING, routing=routing))
        if self._dump.unlisted:
            cluster = cluster.assuming(Assumption(Kind.PART_OF_A_DUMP))
        return cluster.assuming(*self._hosts.assumptions(), *self._speeds.assumptions())

    def _check_has_hosts(self) -> None:
        if not self._dump.chips and self._dump.hosts:
            raise InputError("it only names hosts; give the output of `ibnetdiscover` beside it")
        if not self._dump.chips:
            raise InputError("it lists no switch; give the whole output of `ibnetdiscover`")
        if self._hosts.adapters:
            most = max(map(len, self._hosts.adapters.values()))
            check_limit(most, check.MOST_PARTS, "adapters of one host", "give each host its name")
            return
        if self._hosts.ambiguous:
            found = f"several hosts call themselves {self._hosts.ambiguous[0]!r}"
        elif self._hosts.unnamed:
            found = f"no adapter names its host (one says {self._hosts.unnamed[0].strip()[:80]!r})"
        else:
            raise InputError("it lists no host; give the whole output of `ibnetdiscover`")
        raise InputError(
            f"{found}; run rdma-ndd on the hosts, or name the adapters with --node-name-map, and "
            "dump the fabric again"
        )

    def _check_has_the_job(self, cluster: Cluster, adapters: Collection[str]) -> None:
        used = [host.name for host in cluster.usable_hosts()]
        if used and not any(name in adapters for name in used):
            raise InputError(
                f"it has none of the hosts {hostlist.brief(used)}, but "
                f"{hostlist.brief(adapters)}; give a dump of their fabric"
            )

    def _without_other_kinds(
        self, cluster: Cluster, adapters: dict[str, Adapters], vouched_for: Collection[str]
    ) -> Cluster:
        """The cluster without login nodes and the like. Refuses a storage fabric."""
        others: list[Host] = []
        for name, hosts in _by_machine(cluster, adapters).items():
            counts = {host.name: len(adapters[host.name]) for host in hosts}
            nics = len(_own_nics(cluster, name))
            fitting = gpu_hosts.of_this_kind(counts, nics)
            used = [host.name for host in hosts if host.is_usable()]
            if used and all(2 * counts[host] < nics for host in used):
                raise gpu_hosts.too_few_adapters([counts[host] for host in used], name, nics)
            others += [host for host in hosts if host.name not in fitting]
        others = [host for host in others if not (host.is_usable() and host.name in vouched_for)]
        if used := [host.name for host in others if host.is_usable()]:
            cluster = cluster.assuming(Assumption(Kind.NOT_GPU_HOSTS, hosts=hostlist.fold(used)))
        names = {host.name for host in others}
        return replace(cluster, hosts=tuple(h for h in cluster.hosts if h.name not in names))

    def _matched(
        self, cluster: Cluster, adapters: dict[str, Adapters]
    ) -> tuple[Cluster, dict[str, Plugs]]:
        """The cluster with NICs for the machines that lack them, and each host's plugs."""
        other_kinds = adapters.keys() - {host.name for host in cluster.hosts}
        shared_leaves = {adapter.switch for name in other_kinds for adapter in adapters[name]}
        merits = Merits(self._subnets, self._speeds.rates, shared_leaves)
        plugs: dict[str, Plugs] = {}
        spare: set[str] = set()
        for name, hosts in _by_machine(cluster, adapters).items():
            lists = [adapters[host.name] for host in hosts]
            if not _own_nics(cluster, name):
                cluster = self._with_nics_from_cables(cluster, name, lists)
            matching = Matching(lists, cluster.machines[name].nics, merits)
            cluster = cluster.assuming(*(each.of_machine(name) for each in matching.assumptions))
            plugs_of = {each: matching.plugs(each) for each in set(lists)}
            plugs |= {host.name: plugs_of[each] for host, each in zip(hosts, lists, strict=True)}
            for each, used in plugs_of.items():
                if len(used) < len(each):
                    left_out = set(each).difference(adapter for adapter, _ in used)
                    spare.update(adapter.name or "unnamed" for adapter in left_out)
        if spare:
            listed = hostlist.fold(sorted(spare, key=hostlist.name_order))
            cluster = cluster.assuming(Assumption(Kind.SPARE_ADAPTERS, adapters=listed))
        return cluster, plugs

    def _with_nics_from_cables(self, cluster: Cluster, name: str, lists: list[Adapters]) -> Cluster:
        [(speed, _)] = Counter(each.speed for adapters in lists for each in adapters).most_common(1)
        usual = usual_adapters(lists, nics=0)
        machine = with_nics_for(cluster.machines[name], usual, self._speeds.rates[speed])
        others = tuple(each for each in cluster.assumptions if not _is_default_nic(each, name))
        cluster = replace(cluster, machines=cluster.machines | {name: machine}, assumptions=others)
        return cluster.assuming(Assumption(Kind.NICS_FROM_CABLES, machine=name))

    def _check_paths(self, cluster: Cluster, plugs: dict[str, Plugs]) -> None:
        """Any two of the job's hosts must share a subnet."""
        a_host_in: dict[frozenset[int], str] = {}
        for host in cluster.usable_hosts():
            if host.name in plugs:
                subnets = frozenset(self._subnets[each.switch] for each, _ in plugs[host.name])
                a_host_in.setdefault(subnets, host.name)
        widest = max(a_host_in, key=len, default=frozenset())
        for subnets, name in a_host_in.items():
            if subnets.isdisjoint(widest):
                raise InputError(
                    f"no cables lead from {a_host_in[widest]!r} to {name!r}; give the whole dump, "
                    "or choose the hosts of one fabric with --hosts"
                )


def _by_machine(cluster: Cluster, names: Collection[str]) -> dict[str, list[Host]]:
    hosts = defaultdict(list)
    for host in cluster.hosts:
        if host.name in names:
            hosts[host.machine or ""].append(host)
    return hosts


def _own_nics(cluster: Cluster, machine: str) -> tuple[Nic, ...]:
    """A machine's NICs, unless all it has is the one that placer once gave it by default."""
    if any(_is_default_nic(each, machine) for each in cluster.assumptions):
        return ()
    return cluster.machines[machine].nics


def _is_default_nic(assumption: Assumption, machine: str) -> bool:
    return assumption.kind is Kind.DEFAULT_NIC and assumption.machine == machine

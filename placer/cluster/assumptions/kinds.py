"""The table of all that placer may assume.

A new assumption is one line in `Kind`. Files hold only sentences, and `Assumption.parse` finds the
kind again from the wording. So a kind that is reworded loses its topics in files saved earlier.
"""

from enum import Enum, auto


class Topic(Enum):
    """What an assumption leaves in doubt."""

    GPU_MODEL = auto()
    GPU_MEMORY = auto()
    P2P = auto()
    PCIE_RATE = auto()
    PCIE_TREE = auto()  # which GPUs share a switch or a socket
    SOCKET_LINK = auto()  # the rate between sockets
    NVLINK = auto()  # which GPUs of a host it joins
    NVLINK_RATE = auto()
    NCCL_SETTINGS = auto()  # whether the job has those that the probe found
    DOMAIN = auto()  # NVLink between hosts
    NICS = auto()  # which there are, and which GPUs use them
    NIC_RATE = auto()
    SWITCHES = auto()
    ROUTING = auto()
    HOSTS = auto()  # their names, their machines, and which are used
    FREE_GPUS = auto()
    BARRED_GPUS = auto()  # GPUs that MIG mode or a lack of permission keeps from the job
    BUSY_GPUS = auto()  # GPUs that other jobs use
    UNUSED_OPTION = auto()


class Kind(Enum):
    """Every assumption that placer makes: its wording, with its facts in braces, and its topics."""

    def __init__(self, wording: str, *topics: Topic) -> None:
        self.wording = wording
        self.topics = topics

    # Figures that a machine lacks
    DEFAULT_PCIE = "{machine}: PCIe at {rate}", Topic.PCIE_RATE
    DEFAULT_SHARED_MEMORY = "{machine}: shared memory at {rate}", Topic.PCIE_RATE
    DEFAULT_NIC = "{machine}: one NIC of {rate} for all devices", Topic.NIC_RATE
    NEAREST_NIC = "{machine}: the nearest NIC for GPU {gpus}", Topic.NICS
    DEFAULT_ROUTING = "routing is {routing} (--routing)", Topic.ROUTING
    UNKNOWN_CPU = "The CPU is unknown; {rate} is assumed between sockets.", Topic.SOCKET_LINK

    # Options and the environment
    UNUSED_MACHINE = "--machine {given} is unused: every host has a machine", Topic.UNUSED_OPTION
    UNUSED_GPU_MODEL = "--gpu-model does not change the built-in {machine}", Topic.UNUSED_OPTION
    UNUSED_RAILED = (
        "--railed is unused: no host has several NICs",
        Topic.UNUSED_OPTION,
    )
    UNUSED_PARTITION = "--partition is unused: no SPEC lists free hosts", Topic.UNUSED_OPTION
    MASK_CUT_SHORT = "CUDA reads {setting} as {kept}", Topic.FREE_GPUS
    MASK_IN_BUS_ORDER = (
        "CUDA_VISIBLE_DEVICES counts GPUs as nvidia-smi does; with mixed models that needs "
        "CUDA_DEVICE_ORDER=PCI_BUS_ID",
        Topic.FREE_GPUS,
    )

    # Hosts, as sources are put together
    NAMED_AFTER_FILES = "hosts are named after their files", Topic.HOSTS
    SAME_GPUS_FREE = "every host has the same GPUs free as {host}", Topic.FREE_GPUS
    LIKE_THIS_HOST = "the job's hosts have the same machine as this one", Topic.HOSTS
    AS_FREE_AS_THIS_HOST = (
        "the job's hosts have the same machine and the same GPUs free as this one",
        Topic.HOSTS,
        Topic.FREE_GPUS,
    )
    GPUS_OF_JOB = (
        "the job has GPUs {gpus} on every host, since scontrol does not say which",
        Topic.FREE_GPUS,
    )
    ONLY_IN_TOPOLOGY = "{hosts:.80}: not used, since only the topology lists them", Topic.HOSTS
    NICS_OF_UNUSED_HOSTS = (
        "for uplinks, unused hosts of unknown machine have the NICs of {like}",
        Topic.SWITCHES,
    )
    NO_DOMAINS = "no NVLink between hosts", Topic.DOMAIN

    # Schedulers
    BLOCKS_ARE_DOMAINS = "each block is one NVLink domain", Topic.DOMAIN
    BLOCK_PADDING = "{hosts:.80}: padding of blocks, not hosts", Topic.HOSTS
    AT_THE_TOP = "{hosts:.80}: under no switch of {source}, so at the top", Topic.SWITCHES
    ONE_SWITCH = (
        "the scheduler gives no topology: all hosts are on one non-blocking switch",
        Topic.SWITCHES,
    )
    NO_TOPOLOGY_LABELS = (
        "the scheduler gives no topology: all hosts are on one non-blocking switch; "
        "--labels names other topology labels",
        Topic.SWITCHES,
    )
    ONE_LEAF_FOR_A_RAIL = (
        "the scheduler gives no topology: each rail of all hosts is on one leaf",
        Topic.SWITCHES,
    )
    NO_SWITCHES = "no SPEC gives switches: all hosts are on one non-blocking switch", Topic.SWITCHES
    NODES_ASLEEP = "{hosts:.80}: free, though Slurm must power them up first", Topic.HOSTS
    NODES_MIXED = (
        "{hosts:.80}: left out, partly in use; sinfo's GresUsed would give their free GPUs",
        Topic.HOSTS,
    )
    LAST_GPUS_FREE = (
        "{hosts:.80}: the last GPUs are the free ones, since Slurm gives only their number",
        Topic.FREE_GPUS,
    )
    PARALLEL_SWITCHES = (
        "parallel switches work as one: {switches:.80} joined the first of their kind",
        Topic.SWITCHES,
    )
    SEVERAL_PARENTS = (
        "each of {children:.80} has several parents, and counts as below the nearest",
        Topic.SWITCHES,
    )
    MACHINE_FROM_LABELS = (
        "{machine}: wiring and NICs are guessed from the nodes' labels",
        Topic.PCIE_TREE,
        Topic.NVLINK,
        Topic.NICS,
    )
    NODES_CORDONED = "{hosts:.80}: left out, cordoned", Topic.HOSTS
    NODES_NOT_READY = "{hosts:.80}: left out, not ready", Topic.HOSTS
    NODES_IN_MIG_MODE = "{hosts:.80}: left out, since MIG mode allows no P2P", Topic.BARRED_GPUS
    NODES_PARTLY_ALLOCATABLE = (
        "{hosts:.80}: left out, since only some GPUs are allocatable, and Kubernetes does not "
        "say which",
        Topic.HOSTS,
    )
    NODES_TAINTED = "{hosts:.80}: left out, with the taint {taint:.80} (--tolerate)", Topic.HOSTS
    NODES_PARTITIONED = "{hosts:.80}: left out, with GPUs split into partitions", Topic.BARRED_GPUS
    NODES_OFFER_NOTHING = "{hosts:.80}: left out, since no GPU is offered to pods", Topic.HOSTS
    NODES_FULL = "{hosts:.80}: left out, since pods hold all the GPUs", Topic.FREE_GPUS
    NODES_WITH_UNLISTED_CLAIMS = (
        "{hosts:.80}: left out, since pods there have claims; list the resourceclaims too",
        Topic.FREE_GPUS,
    )
    NODES_PARTLY_FREE = (
        "{hosts:.80}: only some GPUs are free, and Kubernetes does not say which; they are taken "
        "to be the last ones",
        Topic.FREE_GPUS,
    )
    NODES_PARTLY_CLAIMED = "{hosts:.80}: claimed and tainted GPUs are left out", Topic.FREE_GPUS
    NODES_PARTLY_IN_MIG_MODE = "{hosts:.80}: GPUs in MIG mode are left out", Topic.BARRED_GPUS
    NODES_TIME_SLICED = (
        "{hosts:.80}: the GPUs are shared by time slices; each counts once, though other pods may "
        "join it, and a pod's slices may be of one GPU",
        Topic.FREE_GPUS,
    )
    NODES_WITHOUT_RESOURCE = (
        "{hosts:.80}: no GPU resource, so the labels' GPUs are taken to be offered by dynamic "
        "resource allocation",
        Topic.FREE_GPUS,
    )
    NO_PODS_LISTED = "no pods are listed, so none is taken to hold a GPU", Topic.FREE_GPUS
    PODS_WAITING = "pods that wait for a node are taken to hold no GPU: {count}", Topic.FREE_GPUS

    # Ray
    FREE_IN_RAY = "the GPUs that Ray has free stay so until the job asks for them", Topic.FREE_GPUS
    HELD_IN_RAY = "{hosts:.80}: the GPUs that other Ray jobs hold are left out", Topic.BARRED_GPUS
    RAY_NODES_APART = (
        "{hosts:.80}: these Ray nodes share a host name and GPU numbers, so each counts as a host",
        Topic.HOSTS,
    )
    RAY_GPUS_IN_ORDER = (
        "{hosts:.80}: Ray knows the GPUs by UUID, so they are numbered in the order of its list",
        Topic.FREE_GPUS,
    )

    # Dumps of a fabric
    UNNAMED_ADAPTERS = "adapters that name no host are left out: {count} of them", Topic.HOSTS
    AMBIGUOUS_HOSTS = "{hosts:.80}: left out, since several hosts have that name", Topic.HOSTS
    NOT_GPU_HOSTS = "{hosts:.200}: left out, with too few adapters for a GPU host", Topic.HOSTS
    ADAPTERS_IN_ORDER = "the adapters {adapters:.200} are the NICs, in that order", Topic.NICS
    SPARE_ADAPTERS = (
        "the adapters {adapters:.200} are left out where a host has more than its machine has NICs",
        Topic.SWITCHES,
    )
    FEW_ADAPTERS = (
        "only {cabled} of the {nics} NICs have cables; check that the dump is of the whole fabric "
        "that the GPUs use, and not of the storage fabric",
        Topic.NICS,
    )
    NICS_FROM_CABLES = "{machine}: a NIC for each cable, shared out among the GPUs", Topic.NICS
    UNKNOWN_CABLE_SPEED = "cables of unknown speed are {speed}: {count} of them", Topic.SWITCHES
    PART_OF_A_DUMP = (
        "the dump lacks some switches' own lines, and is taken to have every cable even so",
        Topic.SWITCHES,
    )
    CABLED_LIKE_NEIGHBOURS = (
        "{hosts:.80}: not in the dump, so cabled like other hosts of the scheduler's switch",
        Topic.SWITCHES,
    )
    BEYOND_THE_DUMP = "{hosts:.80}: not in the dump, so beyond its highest switches", Topic.SWITCHES

    # Logs of nccl-tests
    SKIPPED_FILES = "{files:.200}: skipped, as no log or cluster that placer reads", Topic.HOSTS
    MACHINE_FROM_LOGS = (
        "{machine}: its GPUs, wiring and NICs are guessed from the GPUs in the logs (--machine)",
        Topic.PCIE_TREE,
        Topic.NVLINK,
        Topic.NICS,
    )
    LIKE_LOGGED_HOSTS = "{hosts:.80}: in no log, so as fast as like hosts that are", Topic.HOSTS
    FAILED_HOSTS = (
        "{hosts:.80}: every run failed, so the links count as a tenth as fast, and plans spare "
        "them; --exclude leaves them out",
        Topic.HOSTS,
    )

    # The probe of this host
    CPU_WORKERS = "no NVIDIA library was found: CPU workers share memory at {rate}", Topic.HOSTS
    NO_PERMISSION = "{gpus}: left out, for lack of permission.", Topic.BARRED_GPUS
    MIG_MODE = "{gpus}: left out, since MIG mode allows no P2P.", Topic.BARRED_GPUS
    BUSY = "{gpus}: left out as busy ({why:.200}).", Topic.BUSY_GPUS
    SHARED = "{gpus}: named by --devices, though busy ({why:.200}).", Topic.BUSY_GPUS
    NO_PCIE_GENERATION = (
        "{gpus}: the driver gives no PCIe generation; {generation}.0 is assumed.",
        Topic.PCIE_RATE,
    )
    IDLE_LANES = "{gpus}: PCIe idles at x{idle}; x{full} is assumed under load.", Topic.PCIE_RATE
    NARROW_WHILE_IDLE = (
        "{gpus}: PCIe idles at x{idle} of x{full}, and is taken to stay so, as on a riser.",
        Topic.PCIE_RATE,
    )
    NO_NVLINK_SPEED = (
        "{gpus}: each NVLink is taken to be {rate}; see --gpu-model.",
        Topic.NVLINK_RATE,
        Topic.GPU_MODEL,
    )
    HIDDEN_NVSWITCH = (
        "{gpus}: the NVLinks' far end is hidden; an NVSwitch is assumed.",
        Topic.NVLINK,
    )
    HIDDEN_PEERS = (
        "{gpus}: the NVLinks' far ends are hidden; an even share is assumed.",
        Topic.NVLINK,
    )
    NO_NIC_SPEED = "The NICs give no speed; {rate} is assumed.", Topic.NIC_RATE
    HIDDEN_PCIE_TREE = (
        "The driver hides the PCIe tree; no shared switch is assumed.",
        Topic.PCIE_TREE,
    )
    P2P_WORKS = "The driver gives no P2P status; P2P is taken to work.", Topic.P2P
    P2P_FAILS = "The driver gives no P2P status; P2P is taken not to work.", Topic.P2P
    NOT_IN_FABRIC = "{gpus}: not in the NVLink fabric; check nvidia-fabricmanager.", Topic.DOMAIN
    MIXED_CLIQUES = (
        "The GPUs differ in NVLink clique; the host is taken to be in none.",
        Topic.DOMAIN,
    )
    NCCL_SETTING = "The job is taken to run with {setting:.200}: {effect}.", Topic.NCCL_SETTINGS

    # Pasted tables
    UNLISTED_MODEL = "{models:.200}: not in placer's catalogue of GPUs.", Topic.GPU_MODEL
    GUESSED_PCIE = (
        "GPUs of unknown model are taken to have PCIe {generation}.0 x16; see --gpu-model.",
        Topic.GPU_MODEL,
        Topic.PCIE_RATE,
    )
    GUESSED_NVLINK = "Each NVLink is taken to carry {rate}.", Topic.NVLINK, Topic.NVLINK_RATE
    TWIN_MODEL = (
        "The {model} prints the same matrix, and has {rate} per NVLink.",
        Topic.GPU_MODEL,
        Topic.NVLINK_RATE,
    )
    P2P_GUESSED_TO_WORK = "P2P is taken to work; add the output of `{command}`.", Topic.P2P
    P2P_GUESSED_TO_FAIL = "P2P is taken not to work; add the output of `{command}`.", Topic.P2P
    GUESSED_XGMI = "Each xGMI link is taken to carry {rate}, as on {model}.", Topic.NVLINK_RATE
    USUAL_XGMI_COUNTS = (
        "Linked GPUs are taken to have the model's usual number of xGMI links between them; "
        "RCCL's topology XML counts them.",
        Topic.NVLINK,
    )
    PAIR_ON_NVSWITCH = (
        "NV{links} between two GPUs is taken to be through an NVSwitch.",
        Topic.NVLINK,
    )
    MATRIX_NIC_SPEED = "Each NIC in the matrix is taken to run at {rate}.", Topic.NIC_RATE
    MODEL_FROM_TEXT = (
        "The GPUs are taken to be {models}, as the text says; --gpu-model overrides it.",
        Topic.GPU_MODEL,
    )
    UNNAMED_PCIE_GPUS = (
        "The GPUs are taken to have PCIe {generation}.0 x16 with P2P; name them with --gpu-model.",
        Topic.GPU_MODEL,
        Topic.P2P,
        Topic.PCIE_RATE,
    )
    MODEL_FROM_LINKS = (
        "The GPUs are taken to have {rate} per NVLink and PCIe {generation}.0 (as on {model}); "
        "name them with --gpu-model.",
        Topic.GPU_MODEL,
        Topic.P2P,
        Topic.PCIE_RATE,
        Topic.NVLINK,
        Topic.NVLINK_RATE,
    )
    UNNAMED_NVLINK_GPUS = (
        "The GPUs are taken to have {rate} per NVLink and PCIe {generation}.0; "
        "name them with --gpu-model.",
        Topic.GPU_MODEL,
        Topic.P2P,
        Topic.PCIE_RATE,
        Topic.NVLINK,
        Topic.NVLINK_RATE,
    )

    # NCCL's topology XML
    NUMBERED_HOSTS = (
        "The dump names no hosts, so they are called host1, host2 and so on.",
        Topic.HOSTS,
    )
    MODEL_FROM_GENERATION = (
        "GPUs of {generation} are taken to be linked like the {model}; "
        "name the model with --gpu-model or --machine.",
        Topic.GPU_MODEL,
        Topic.P2P,
        Topic.NVLINK_RATE,
    )
    UNKNOWN_MODEL = (
        "The file names no GPU that placer knows, so P2P is taken to work; "
        "name the model with --gpu-model or --machine.",
        Topic.GPU_MODEL,
        Topic.P2P,
        Topic.NVLINK_RATE,
    )
    SKIPPED_GPUS = "GPUs that the file skips are taken to be in use.", Topic.FREE_GPUS
    LOOPED_NVLINKS = "NVLinks that point at their own GPU are ignored.", Topic.NVLINK
    UNKNOWN_PCIE_SPEED = (
        "GPU links of unknown speed are taken to be PCIe {generation}.0.",
        Topic.PCIE_RATE,
    )
    UNKNOWN_MEMORY = "The GPUs' memory is unknown; --machine can give it.", Topic.GPU_MEMORY
    SLOW_PORTS = "Slow ports are taken to be unused: {ports:.200}.", Topic.NICS
    UNKNOWN_NIC_SPEED = "NICs of unknown speed are taken to run at {rate}.", Topic.NIC_RATE
    NVLINKS_AS_BUILT_IN = (
        "The file lists no NVLinks; they are taken to be as in {like}.",
        Topic.NVLINK,
    )
    NVLINKS_TO_SWITCH = (
        "The file lists no NVLinks; they are taken to lead to an NVSwitch.",
        Topic.NVLINK,
    )
    NVLINKS_IN_MESH = (
        "The file lists no NVLinks; they are taken to join each pair directly.",
        Topic.NVLINK,
    )
    NO_NVLINKS = "The GPUs are taken to have no NVLinks; --machine can add them.", Topic.NVLINK

    # PaddlePaddle's cluster file
    HOST_WITHOUT_GPUS = "{host} has no GPU and is left out.", Topic.HOSTS
    MESH_IS_SWITCH = "NVL links between all GPUs are taken to share an NVSwitch port.", Topic.NVLINK
    TOO_MUCH_NVLINK = (
        "NVL rates are used as given, though {rate} for one GPU is more than a {model} has.",
        Topic.NVLINK,
    )

    # Made for one program, so they stand only in mappings
    UNKNOWN_UPLINKS = (
        "each unknown uplink ({switches}) is the NIC bandwidth below it divided by {ratio} "
        "(--oversubscription)",
        Topic.SWITCHES,
    )
    POOLED_FABRIC = (
        "traffic spreads evenly over parallel switches, though their cables differ: past "
        "{trunks} trunks or {leaves} leaves, paths are not priced one by one",
        Topic.SWITCHES,
    )
    ENOUGH_MEMORY = (
        "each device has the {need} that the program needs, though the memory of {unknown} of "
        'them is unknown and was not checked; give it, as with --gpu-model "A100 80GB"',
        Topic.GPU_MEMORY,
    )

    # Any other sentence in a file, such as a user's own. It fits everything, so it stays last.
    OTHER = "{text}"

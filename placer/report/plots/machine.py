"""One host as it is wired: NVLinks above its GPUs, PCIe and NICs below, each link by its load.

GPUs stand one unit apart, at height 0. Sizes are in that unit, and fonts and lines in points.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgba
from matplotlib.patches import Rectangle

from placer.core.arrays import Groups, Ints, Reals
from placer.core.errors import InputError, check_limit
from placer.network.wiring import Wiring
from placer.report.explanation import Explanation
from placer.report.plots.canvas import LEFT, RIGHT, Canvas, Size, inches
from placer.report.plots.machine_layout import MachineLayout, Point
from placer.report.plots.style import (
    IDLE,
    LOAD,
    LONGEST_GROUP_NAME,
    MUTED,
    PALETTE,
    ink_on,
    shortened,
)

MOST_DRAWN = 64  # only a host of CPU workers has more

_GPU_BOX, _NIC_BOX = Size(0.84, 0.76), Size(0.38, 0.26)
_BOX_FILL = "#F6F6F6"
_BAR_HEIGHT = 0.3  # of a bridge, and of the CPUs
_BAR_OVERHANG = 0.4  # past the middle of the outermost GPU
_NVSWITCH_Y, _NVSWITCH_HEIGHT = 1.3, 0.4
_NIC_DROP = 0.48  # below its bar
_ROOM_FOR_NICS = 0.35  # below the CPUs, besides the margin
_ARC_BASE, _ARC_RISE = 0.15, 0.45  # an arc's height, and what each unit of its span adds
_POINTS_OF_ARC = 49  # odd, so that one is at the top
_NVLINK_LABEL_X, _NVLINK_LABEL_LIFT = -0.48, 0.15
# A small machine is drawn in a view of this size, so that its boxes are not huge.
_LEAST_WIDTH, _LEAST_TOP, _LEAST_BOTTOM = 4, 1, -2
_MARGIN = 0.3

_FONT_PER_INCH, _SMALLEST_FONT, _LARGEST_FONT = 12, 3, 10  # by the width of one unit
_NIC_FONT_SCALE = 0.75
_CHARACTERS_PER_GPU = 7.5  # a longer label gets a smaller font
_LONGEST_HOST_NAME = 24
_UNPRICED_LINE, _THINNEST_LINE, _EXTRA_FOR_FASTEST = 1.5, 1.6, 4.4
# What lies over what.
_IDLE_LAYER, _BUSY_LAYER, _BOX_LAYER, _TEXT_LAYER = 1, 2, 3, 4


def draw(canvas: Canvas, explanation: Explanation, axis: str | None, host: str | None) -> None:
    placement, network = explanation.placement, explanation.placement.network
    host = host or placement.ranks[0].host
    device_of_gpu = network.devices_on(host)
    if not device_of_gpu:
        raise InputError(f"the host {host!r} has no usable device; name one of the mapping's")
    group_name, groups = _groups_to_colour(explanation, axis)
    any_device = next(iter(device_of_gpu.values()))
    wiring, links = network.wiring_of(any_device), network.links_of_host(any_device)
    check_limit(wiring.machine.gpus, MOST_DRAWN, "devices in a picture", "use --kind traffic")

    layout, colours = MachineLayout(wiring.machine), _GroupColours(groups)
    orders = (explanation.default, explanation.planned)
    norm = Normalize(0, max(breakdown.busy_seconds(links).max() for breakdown in orders) or 1)
    for ax, breakdown in canvas.panels(explanation):
        panel = _Panel(ax, wiring, layout, breakdown.busy_seconds(links), norm)
        panel.draw_wiring()
        panel.draw_gpus(_ranks_on_gpus(device_of_gpu, breakdown.device_of), colours)

    ranks = "Ranks"
    if len(placement.cluster.usable_hosts()) > 1:
        ranks += f" on {shortened(host, _LONGEST_HOST_NAME)}"
    title = f"{ranks}: same colour, same {shortened(group_name, LONGEST_GROUP_NAME)} group"
    canvas.legend(LEFT, title, colours.key())
    title = "Time that a link is busy (grey: idle; thicker: faster)"
    canvas.scale(RIGHT, title, ScalarMappable(norm, LOAD), "s")


def _groups_to_colour(explanation: Explanation, axis: str | None) -> tuple[str, Groups]:
    """The name and the groups of `axis`, or else of the longest op."""
    program = explanation.placement.program
    if axis:
        return axis, program.members(axis)
    if not explanation.rows:
        return "each", Groups.joined([])
    op = explanation.rows[0].op
    return op.label, program.groups_of(op)


def _ranks_on_gpus(device_of_gpu: dict[int, int], device_of: Ints) -> dict[int, int | None]:
    """The rank on each usable GPU of a host, or None where it is idle."""
    ranks = np.flatnonzero(np.isin(device_of, list(device_of_gpu.values())))
    rank_on_device = dict(zip(device_of[ranks].tolist(), ranks.tolist(), strict=True))
    return {gpu: rank_on_device.get(device) for gpu, device in device_of_gpu.items()}


class _GroupColours:
    """Gives each group the next colour when it is first drawn, so both panels agree."""

    def __init__(self, groups: Groups) -> None:
        # Backwards, so that a rank in several groups is left with its first.
        ranks, owners = groups.members[::-1].tolist(), groups.owner[::-1].tolist()
        self._group_of_rank: dict[int, int] = dict(zip(ranks, owners, strict=True))
        self._colour_of_group: dict[int, str] = {}

    def of_rank(self, rank: int) -> str:
        if rank not in self._group_of_rank:
            return IDLE
        next_colour = PALETTE[len(self._colour_of_group) % len(PALETTE)]
        return self._colour_of_group.setdefault(self._group_of_rank[rank], next_colour)

    def key(self) -> dict[str, str]:
        """The groups by number, unless there is none or their colours repeat."""
        if not 0 < len(self._colour_of_group) <= len(PALETTE):
            return {"none": IDLE}
        return {str(group): colour for group, colour in sorted(self._colour_of_group.items())}


class _Panel:
    """The host under one placement. `seconds` is the busy time of each link of `wiring`."""

    def __init__(
        self, ax: Axes, wiring: Wiring, layout: MachineLayout, seconds: Reals, norm: Normalize
    ) -> None:
        self._ax = ax
        self._wiring = wiring
        self._layout = layout
        self._seconds = seconds
        self._norm = norm
        self._is_cpu = wiring.machine.device_type == "cpu"
        self._gpu_count = wiring.machine.gpus
        self._full_width = self._gpu_count - 1 + 2 * _BAR_OVERHANG
        self._fastest = max(link.bandwidth for link in wiring.links)
        font = inches(ax).width / self._gpu_count * _FONT_PER_INCH
        self._font = float(np.clip(font, _SMALLEST_FONT, _LARGEST_FONT))

    def draw_wiring(self) -> None:
        top = self._draw_nvswitch() if self._wiring.has_nvswitch else self._draw_nvlinks()
        self._draw_pcie_links()
        self._draw_bridges()
        self._draw_cpus()
        self._draw_nics()
        bottom = self._layout.cpu_y - _ROOM_FOR_NICS
        middle, half_width = self._layout.middle, max(self._gpu_count, _LEAST_WIDTH) / 2
        self._ax.set_xlim(middle - half_width, middle + half_width)
        self._ax.set_ylim(min(bottom, _LEAST_BOTTOM) - _MARGIN, max(top, _LEAST_TOP) + _MARGIN)

    def draw_gpus(self, rank_on_gpu: dict[int, int | None], colours: _GroupColours) -> None:
        noun = "worker" if self._is_cpu else "GPU"
        for gpu, x in self._layout.x_of_gpu.items():
            rank = rank_on_gpu.get(gpu)
            if rank is not None:
                use, fill = f"rank {rank}", colours.of_rank(rank)
            elif gpu in rank_on_gpu:
                use, fill = "idle", IDLE
            else:
                use, fill = "taken", IDLE
            font_scale = min(_CHARACTERS_PER_GPU / len(use), 1)
            self._box(Point(x, 0), _GPU_BOX, f"{noun} {gpu}\n{use}", fill, font_scale)

    def _draw_nvswitch(self) -> float:
        """Returns the height that it reaches."""
        for gpu, x in self._layout.x_of_gpu.items():
            if self._wiring.gpus[gpu].nvswitch:
                self._line(x, 0, _NVSWITCH_Y, self._wiring.ports[gpu])
        centre = Point(self._layout.middle, _NVSWITCH_Y)
        self._box(centre, Size(self._full_width, _NVSWITCH_HEIGHT), "NVSwitch")
        return _NVSWITCH_Y + _NVSWITCH_HEIGHT / 2

    def _draw_nvlinks(self) -> float:
        """An arc for each pair of GPUs. Returns the height that they reach."""
        spans = self._layout.nvlink_spans()
        if not spans:
            return 0
        x, base = self._layout.x_of_gpu, _GPU_BOX.height / 2
        turn = np.linspace(0, np.pi, _POINTS_OF_ARC)
        arcs, links = [], []
        for span in spans:
            height = _ARC_BASE + _ARC_RISE * (x[span.right_gpu] - x[span.left_gpu])
            across = span.left + (span.right - span.left) * (1 - np.cos(turn)) / 2
            arcs.append(np.column_stack((across, base + height * np.sin(turn))))
            links.append(self._wiring.route(span.left_gpu, span.right_gpu).links[0])
        # One collection, since an artist for each of a mesh's 2,016 links would take seconds.
        busy_last = np.argsort(self._seconds[links] > 0, kind="stable")
        drawn = np.array(links)[busy_last]
        self._ax.add_collection(
            LineCollection(
                [arcs[number] for number in busy_last],
                colors=self._colours(drawn),
                linewidths=[self._width(link) for link in drawn],
                zorder=_BUSY_LAYER,
            )
        )
        top = max(float(arc[:, 1].max()) for arc in arcs)
        y = top + _NVLINK_LABEL_LIFT
        self._ax.text(_NVLINK_LABEL_X, y, "NVLink", va="center", fontsize=self._font, color=MUTED)
        return top

    def _draw_pcie_links(self) -> None:
        for gpu, x in self._layout.x_of_gpu.items():
            # A GPU's port is its PCIe link only where it has no NVSwitch.
            link = None if self._wiring.gpus[gpu].nvswitch else self._wiring.ports[gpu]
            self._line(x, 0, self._layout.pcie_end_y(gpu), link)

    def _draw_bridges(self) -> None:
        for bridge, uplink in enumerate(self._wiring.bridges):
            bar = self._layout.bar(bridge)
            middle = (bar.left + bar.right) / 2
            self._line(middle, bar.y, bar.parent_y, uplink)
            is_wide = bar.right > bar.left
            name = "PCIe bridge" if is_wide and not self._is_cpu else "bridge"
            if self._wiring.machine.is_socket(self._wiring.machine.bridges[bridge]):
                name = "socket"
            size = Size(bar.right - bar.left + 2 * _BAR_OVERHANG, _BAR_HEIGHT)
            self._box(Point(middle, bar.y), size, name)

    def _draw_cpus(self) -> None:
        centre = Point(self._layout.middle, self._layout.cpu_y)
        name = "shared memory" if self._is_cpu else "CPUs"
        self._box(centre, Size(self._full_width, _BAR_HEIGHT), name)

    def _draw_nics(self) -> None:
        nic_of_link = self._wiring.nics
        points = self._layout.nic_points(nic_of_link.values())
        for link, (x, y) in zip(nic_of_link, points, strict=True):
            self._line(x, y, y - _NIC_DROP, link)
            self._box(Point(x, y - _NIC_DROP), _NIC_BOX, "NIC", font_scale=_NIC_FONT_SCALE)

    def _style(self, link: int | None) -> dict[str, Any]:
        """Colour by load, and width by rate. None is a link that the cost model does not price."""
        if link is None:
            return {"color": IDLE, "linewidth": _UNPRICED_LINE}
        layer = _BUSY_LAYER if self._seconds[link] else _IDLE_LAYER
        [colour] = self._colours(np.array([link]))
        return {"color": tuple(colour), "linewidth": self._width(link), "zorder": layer}

    def _colours(self, links: Ints) -> Reals:
        seconds = self._seconds[links]
        return np.where(seconds[:, np.newaxis] > 0, LOAD(self._norm(seconds)), to_rgba(IDLE))

    def _width(self, link: int) -> float:
        bandwidth = self._wiring.links[link].bandwidth
        return _THINNEST_LINE + _EXTRA_FOR_FASTEST * bandwidth / self._fastest

    def _line(self, x: float, from_y: float, to_y: float, link: int | None) -> None:
        self._ax.plot([x, x], [from_y, to_y], solid_capstyle="butt", **self._style(link))

    def _box(
        self, centre: Point, size: Size, text: str, fill: str = _BOX_FILL, font_scale: float = 1
    ) -> None:
        corner = Point(centre.x - size.width / 2, centre.y - size.height / 2)
        self._ax.add_patch(
            Rectangle(
                corner,
                size.width,
                size.height,
                facecolor=fill,
                edgecolor=MUTED,
                linewidth=0.7,
                zorder=_BOX_LAYER,
            )
        )
        self._ax.text(
            centre.x,
            centre.y,
            text,
            ha="center",
            va="center" if "\n" in text else "center_baseline",
            color=ink_on(fill),
            fontsize=self._font * font_scale,
            zorder=_TEXT_LAYER,
        )

import numpy as np

from placer.search.refinement.menu import Kind, Menu
from tests.support.samples import cluster_of, problem_of, transformer
from tests.support.searches import scattered


def menu_of(contiguous=False, keeps_hosts=False):
    problem = problem_of(transformer(dp=6, tp=8), cluster_of(scattered(6, 2)), contiguous)
    return Menu(problem, len(problem.tree.tiers) + 1, keeps_hosts)


def test_the_shape_that_pays_gets_most_tickets_and_none_is_forgotten():
    menu = menu_of()
    menu.effect[3] = 1
    menu.revise()
    tickets = np.bincount(menu.tickets, minlength=len(menu.shapes))
    assert tickets[3] > tickets.sum() / 2 and tickets.all()


def test_rules_narrow_the_kinds_of_move():
    assert {shape.kind for shape in menu_of(keeps_hosts=True).shapes} == {Kind.NODES}
    kinds = {shape.kind for shape in menu_of(contiguous=True).shapes}
    assert kinds == {Kind.NODES, Kind.DEVICES, Kind.BORDER}

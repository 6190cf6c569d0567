# What other compiled modules see of flow_table.py.

cdef struct Flow:
    int leg
    int source
    int target
    int group
    double amount


cdef class FlowTable:
    cdef Flow[::1] rows
    cdef long count
    cdef int grow(self) except -1


# A function can be inlined into another module only from here.
cdef inline int append(
    FlowTable table, int leg, int source, int target, int group, double amount
) except -1:
    if table.count == table.rows.shape[0]:
        table.grow()
    table.rows[table.count] = Flow(leg, source, target, group, amount)
    table.count += 1
    return 0

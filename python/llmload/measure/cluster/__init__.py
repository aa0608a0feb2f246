"""`--ray`: one load from several machines.

`fleet`, `slices`, `watch` and `drive` run on the user's machine, and `worker`, `task` and
`thinning` on each node. Only `ray_cluster` knows Ray.
"""

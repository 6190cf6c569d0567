"""`placer exec`: from a command, and perhaps a file, to the variables that place it.

request.py     what the user asks for, and what comes of it
mapped.py      following a saved mapping
launch.py      planning as the job starts, which never stops the job
behind_torchrun.py, torchrun_worker.py   from in front of torchrun to behind it
workload.py    the job's program, from a file or from the command's own arguments
planning/      the plans, for one host and for several
decision.py    a plan, or the reason why there is none
sharing/       how all processes get the decision of one
best_gpus.py   the choice of `--gpus N`
dry_run.py     what `--dry-run` prints
"""

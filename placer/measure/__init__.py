"""`placer measure`: timing a cluster, and inferring its links from the timings.

starting.py starts the processes, or takes part as one that a launcher started. In session.py each
gets its device from lineup.py. Rank 0 then runs the survey of inference/, which asks timer.py for
one round after another. All processes run those in rounds.py: each flow is a stream.py of chunks,
sized by pacing.py, over a lane.py of its own. Importing this package does not import torch.
"""

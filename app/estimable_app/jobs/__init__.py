"""Analyses that outlive their request, on a durable queue.

API process   service, routes   accepts a job: its input goes to `files`, its row to `ledger`
supervisor    supervisor        keeps one executor alive for each core
executor      executor          takes tasks from DBOS, and holds its computer to the limits
computer      computer, hosts   runs the engine, and stores parts and results as `packing` says
"""

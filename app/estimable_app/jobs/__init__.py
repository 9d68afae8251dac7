"""Analyses that outlive their request, on a durable queue.

Each of these starts the next:

API process   routes, service     accepts a job: its input goes to `files`, its row to `ledger`
supervisor    supervisor          threads of the API process or a worker; keeps executors alive
executor      executor            takes tasks from DBOS, one at a time
              shift, watched      its lease and its reports; its hold on the computer's limits
computer      computer, mappers   runs the engine on all of a job's parts, or on a range of them

What they share:

records       what they tell each other        children   how they start and talk
database      the tables, beside DBOS's        ledger     the rows of jobs and idempotency keys
files         inputs, parts and results        packing    the stored form of parts and results
"""

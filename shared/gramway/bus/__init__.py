"""Everything in Redis: the registry of workers, the queues, and each job's record and events.

For jobs, `client` is the gateway's side and `server` is the worker's. Every key that they write
expires unless its owner renews it.

For stored data, `store` keeps responses, and `catalog` keeps files and batches. `logs` has the code
that those two share, and `ledger` limits their size.
"""

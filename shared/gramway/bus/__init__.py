"""Everything in Redis: the registry of workers, the queues, and each job's record and events.

`client` is the gateway's side and `server` the worker's. Every key of theirs expires unless its
owner renews it. `store` keeps responses for their lifetime, and `catalog` files and batches.
`logs` is what those two share, and `ledger` limits their size.
"""

"""Which mutations may share a commit, and which must wait for which. All of it is pure.

Mutations are planned a window at a time:

1. `locks` says what each mutation touches. Two that hold one lock, either of them exclusively,
   must be applied in the order received.
2. `draft` joins such mutations into components, sorts the components by key, keeps each in its
   received order, and has `batching` cut the result into batches.
3. `ledger` finds the earlier batches, of this window or another, that each batch must wait for.
4. `hazards` divides a batch where one commit would not do what its mutations do one at a time.
5. `merging` finds the writes that need not be sent, because the next one overwrites them.
"""

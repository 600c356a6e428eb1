"""The Python interface to a batch: stepping, dealing, snapshots, actions, infos and threads."""

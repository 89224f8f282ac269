"""The sandboxes that need no daemon and no root: bubblewrap and Apptainer, which both use Linux's namespaces."""

"""Each view as a document: what --json prints, and all that its layout needs."""

"""Why a job was slow. Each source reads one kind of evidence, and the registry ranks what they give."""

"""One reader for each client whose transcripts we know. Hooks that read none import none."""

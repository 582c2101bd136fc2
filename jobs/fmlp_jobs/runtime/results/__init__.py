"""The typed result of each command, as stored in the run record. These modules import only pydantic."""

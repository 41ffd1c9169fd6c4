"""The guard where there is no supervisor: each Python diverts its own calls."""

"""The guard on Linux: a supervisor answers the system calls of every program in the job."""

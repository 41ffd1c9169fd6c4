"""What runs inside the processes of a trial.

Like capture, it is loaded by path and imports only the standard library and the user's own torch.
"""

"""MXNet's MultiProposal."""

"""Fits pods to what a namespace admits, which is learnt from the API server's refusals.

Reading the policies would take more rights, and many are not there to read: a Pod Security level
may be the cluster's default, and a webhook's rules are its own.
"""

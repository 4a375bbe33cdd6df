"""A pure model of where Nomad's scheduler can put work.

Each question about a node has three answers: yes, no, and cannot tell. Work is moved only to where
it surely can run, and nodes are ordered for work that possibly can run on them. So doubt costs a
node, and never strands work.

Imports `nomad`'s values and below, and does no I/O.
"""

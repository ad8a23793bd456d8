"""Relational graphs (You, Leskovec, He and Xie, 2020): the wiring within a layer as a graph to choose."""

"""GDAS (Dong and Yang, 2019): a search by gradient descent in which each step runs one sampled network."""

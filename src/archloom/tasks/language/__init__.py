"""Language modelling with a recurrent cell."""

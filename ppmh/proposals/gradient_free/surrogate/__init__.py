"""A distribution that is close to the posterior, fitted during warm-up without gradients."""

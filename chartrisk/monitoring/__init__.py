"""How the models do in service: performance as outcomes mature, alert volume and drift."""

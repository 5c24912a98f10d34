"""The built-in quantizers. None needs torch, except `rq-vae` while it trains."""

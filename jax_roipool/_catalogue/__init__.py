"""An example call of each public function. The self-check and all shared tests run them."""

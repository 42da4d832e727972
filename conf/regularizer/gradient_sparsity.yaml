gradient_sparsity: ${method.gradient_sparsity}

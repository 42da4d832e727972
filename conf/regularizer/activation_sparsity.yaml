activation_sparsity: ${method.activation_sparsity}

cassle: ${method.cassle}

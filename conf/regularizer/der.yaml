der: ${method.der}

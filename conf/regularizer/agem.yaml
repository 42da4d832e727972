agem: ${method.agem}

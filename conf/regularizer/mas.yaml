mas: ${method.mas}

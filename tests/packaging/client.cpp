// A C++11 client: the header has C linkage, and LOSS_INIT works without designated initialisers.
#include <loss.h>

#include <iostream>
#include <vector>

int main()
{
    const std::vector<float> prediction{1, 4}, target{0, 1};
    std::vector<float> gradient(2);
    double value = 0;
    auto options = LOSS_INIT(loss_options);
    options.reduction = LOSS_SUM;
    const loss_status status =
        loss_mse_f32(2, prediction.data(), target.data(), &value, gradient.data(), &options);
    std::cout << "C++ client: loss " << value << '\n';
    return status == LOSS_OK && value == 10 && gradient == std::vector<float>{2, 6} ? 0 : 1;
}

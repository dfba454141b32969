// Takes a compiler a while. When run, spends the milliseconds given in a method of a template.
#include <cstdlib>
#include <ctime>
#include <map>
#include <regex>
#include <string>

namespace shop {
template <typename Item> struct Cart {
    std::map<std::string, Item> items;

    __attribute__((noipa)) int matching(const std::regex &pattern) const {
        int count = 0;
        for (const auto &item : items) count += std::regex_search(item.first, pattern);
        return count;
    }
};
} // namespace shop

int main(int, char **arguments) {
    shop::Cart<long> cart;
    for (long number = 0; number < 500; number++) cart.items["item " + std::to_string(number)] = number;
    const std::regex pattern("m [0-9]*7$");
    while (std::clock() < std::atol(arguments[1]) * 1000) cart.matching(pattern);
}
